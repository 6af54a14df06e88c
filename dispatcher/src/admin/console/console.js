// The page builds nodes and never parses markup. Its content security policy forbids anything else.

/**
 * @typedef {Node | string | false | null | undefined | Children} Child
 * @typedef {Array<Child>} Children
 * @typedef {{ node: HTMLElement, update: () => Promise<void> }} Section
 * @typedef {{ tool: string, risk: string, agent: string, user?: string }} Call
 * @typedef {{ is_own: boolean, may_approve: boolean }} ViewerRights
 * @typedef {{ id: string, call: Call, fields: string[][], minutes_left: number } & ViewerRights} Approval
 * @typedef {{ name: string, circuit_open: boolean, active_calls: number, limit: number }} Health
 * @typedef {{ tool: string, change: string, differences?: { path: string }[] }} Drift
 * @typedef {{ status: string, reason?: string, drifted: Drift[] }} DriftReport
 * @typedef {{ time: string, agent: string, user?: string, tool: string, reason: string, event_id: string }} Refusal
 * @typedef {{ agents: string[], groups: string[], scopes: string[], rules: string[] }} Grant
 * @typedef {{ name: string, provider: string, risk: string, needs_approval: boolean, grants: Grant[] }} Tool
 */

const REFRESH_MS = 2000;
const MAX_ROWS = 200;
// A click meant for one request must not land on another that has just moved into its place.
const SETTLE_MS = 600;
const HIDDEN = /[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}\ufff9-\ufffb]/gu;
/** @type {Record<string, string>} */
const RISK_TONES = { read: "quiet", write: "warn", destructive: "bad" };

/** @type {Record<string, () => Section[]>} */
const PAGES = {
  overview: () => [
    section("Waiting for approval", "approvals", approvals),
    section("Providers", "providers", providers),
    section("Latest refusals", "refusals", (all) => refusals(all.slice(0, 5))),
  ],
  access: () => [section("Who may use which tool", "access", access, { live: false })],
  refusals: () => [section("Recent refusals on this replica", "refusals", refusals)],
};

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @type {Section[]} */
let sections = [];

class SignedOut extends Error {}

async function navigate() {
  const link = location.hash.match(/^#code=(\w+)$/)?.[1];
  if (link) {
    history.replaceState(null, "", "#overview");
    // Unlike a cookie, this is never sent unasked, nor shared with other ports of this host.
    sessionStorage.setItem("token", (await api("POST", "sessions", link)).token);
  }
  const me = await api("GET", "console/me");
  find("#me").replaceChildren(h("span", {}, badge(me.environment, "quiet"), " ", me.name));
  const name = Object.keys(PAGES).find((page) => location.hash === `#${page}`) ?? "overview";
  find("nav").hidden = false;
  for (const tab of find("nav").querySelectorAll("a")) {
    tab.ariaCurrent = tab.hash === `#${name}` ? "page" : null;
  }
  sections = PAGES[name]();
  find("#page").replaceChildren(...sections.map(({ node }) => node));
  await refresh();
}

async function refresh() {
  await Promise.all(sections.map(({ update }) => update()));
  say("trouble", "");
}

/** @param {Error} error */
function report(error) {
  if (!(error instanceof SignedOut)) return say("trouble", error.message);
  sections = [];
  find("nav").hidden = true;
  find("#me").replaceChildren();
  const how = h("p", { className: "card" }, "Run ", code("toolshed console"), " and open the link. It works once.");
  find("#page").replaceChildren(h("h2", {}, "Sign in"), how);
}

/** @param {string} method @param {string} path */
async function api(method, path, token = sessionStorage.getItem("token")) {
  if (!token) throw new SignedOut();
  const response = await fetch(`api/${path}`, { method, headers: { Authorization: `Bearer ${token}` } }).catch(() => {
    throw new Error("The gateway does not answer.");
  });
  if (response.status === 401) throw new SignedOut();
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

/**
 * Redrawn only when its data changes, so that selections and focus survive.
 * @param {string} title @param {string} view @param {(data: any) => Node | Node[]} draw @returns {Section}
 */
function section(title, view, draw, { live = true } = {}) {
  const body = h("div");
  let shown = "";
  async function update() {
    if (shown && !live) return;
    const data = await api("GET", `console/${view}`);
    if (shown === JSON.stringify(data)) return;
    shown = JSON.stringify(data);
    body.replaceChildren(...[draw(data)].flat());
  }
  return { node: h("section", { id: `${view}-section` }, h("h2", {}, title), body), update };
}

/** @param {Approval[]} requests */
function approvals(requests) {
  return requests.length ? requests.map(approval) : nothing("No call is waiting.");
}

/** @param {Approval} request */
function approval({ id, call, fields, is_own, may_approve, minutes_left }) {
  /** @param {string} verb @param {string} label @param {boolean} allowed */
  const button = (verb, label, allowed) => {
    const node = h("button", { className: verb, disabled: true, onclick: () => decide(id, verb) }, label);
    setTimeout(() => Object.assign(node, { disabled: !allowed }), SETTLE_MS);
    return node;
  };
  const pairs = fields.flatMap(([key, value]) => [h("dt", {}, code(key)), h("dd", {}, code(value))]);
  const remark = [
    is_own && " · made on your behalf, so someone else must approve it",
    !may_approve && " · in production, only a named approver can approve it",
  ];
  return h(
    "article",
    { className: "card" },
    h("h3", {}, call.tool, " ", risk(call.risk)),
    h("p", { className: "quiet" }, "Asked by ", h("b", {}, call.agent), call.user && [" for ", h("b", {}, call.user)]),
    h("dl", {}, pairs.length ? pairs : h("dt", {}, "No arguments")),
    h(
      "footer",
      {},
      quiet(code(id), ` · expires in ${minutes_left} min`, remark),
      button("deny", "Deny", true),
      button("approve", "Approve", may_approve && !is_own),
    ),
  );
}

/** @param {string} id @param {string} verb */
async function decide(id, verb) {
  /** @param {{ outcome: string, tool: string }} decision */
  const done = ({ outcome, tool }) => `You ${outcome} the call to ${tool}.`;
  say("notice", await api("POST", `approvals/${id}/${verb}`).then(done, (error) => error.message));
  setTimeout(() => say("notice", ""), 3 * REFRESH_MS);
  await refresh().catch(report);
}

/** @param {{ health: Health[], drift?: { providers: Record<string, DriftReport> } }} view */
function providers({ health, drift }) {
  const rows = health.map(({ name, circuit_open, active_calls, limit }) => [
    name,
    circuit_open ? badge("down: calls are refused", "bad") : badge("accepting calls", "good"),
    [`${active_calls} `, quiet(`of ${limit}`)],
    contracts(drift?.providers[name]),
  ]);
  return table(["Provider", "Health", "Calls in flight", "Pinned contracts"], rows, "The registry has none.");
}

/** @param {DriftReport | undefined} report */
function contracts(report) {
  if (report?.status === "unreachable") return [badge("unreachable", "bad"), quiet(report.reason)];
  if (report?.status !== "compared")
    return h("span", { className: "quiet", title: report?.reason ?? "" }, "not checked");
  if (!report.drifted.length) return badge("unchanged", "good");
  return report.drifted.map(({ tool, change, differences = [] }) =>
    h("div", {}, badge(change, "warn"), tool, " ", quiet(differences.map(({ path }) => path).join(", "))),
  );
}

/** @param {Refusal[]} events */
function refusals(events) {
  const rows = events.map(({ time, agent, user, tool, reason, event_id }) => [
    h("time", { title: time }, new Date(time).toLocaleTimeString([], { hourCycle: "h23" })),
    [agent, user && quiet(` for ${user}`)],
    tool,
    badge(reason, reason === "approval_required" ? "warn" : "bad"),
    h("code", { className: "quiet", title: event_id }, event_id.slice(0, 12)),
  ]);
  return table(["Time", "Agent", "Tool", "Reason", "Audit event"], rows, "Nothing has been refused.");
}

/** @param {Tool[]} tools */
function access(tools) {
  const found = h("div");
  /** @param {Tool} tool */
  const names = ({ name, provider, grants }) => [name, provider, grants.map((g) => [g.agents, g.groups, g.scopes])];
  /** @param {string} query */
  const show = (query) => {
    const matches = tools.filter((tool) => names(tool).flat(3).join(" ").toLowerCase().includes(query.toLowerCase()));
    const rows = matches.slice(0, MAX_ROWS).map(accessRow);
    const rest = matches.length - rows.length;
    found.replaceChildren(
      table(["Tool", "Provider", "Risk", "Granted to"], rows, "No tool matches."),
      h("p", { className: "quiet" }, rest > 0 && `${rest} more. Narrow the search to see them.`),
    );
  };
  show("");
  const hint = "Search by tool, provider, agent, group or scope";
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => show(target.value.trim());
  return [h("input", { type: "search", placeholder: hint, ariaLabel: hint, oninput }), found];
}

/** @param {Tool} tool */
function accessRow(tool) {
  /** @param {Grant} grant */
  const grant = ({ agents, groups, scopes, rules }) => {
    const subjects = [...agents, ...groups.map((name) => `group ${name}`), ...scopes.map((name) => `scope ${name}`)];
    const [badges, limits] = [
      subjects.map((name) => badge(name, "good")),
      rules.map((rule) => h("div", {}, quiet(rule))),
    ];
    return h("div", { className: "grant" }, badges, limits);
  };
  const gate = tool.needs_approval && badge("needs approval", "warn");
  return [
    tool.name,
    tool.provider,
    [risk(tool.risk), gate],
    tool.grants.length ? tool.grants.map(grant) : quiet("nobody"),
  ];
}

/** @param {string[]} headings @param {Children[]} rows @param {string} whenEmpty */
function table(headings, rows, whenEmpty) {
  if (!rows.length) return nothing(whenEmpty);
  /** @param {string} tag @param {Children} cells */
  const row = (tag, cells) => h("tr", {}, ...cells.map((cell) => h(tag, {}, cell)));
  const body = h("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return h("div", { className: "card" }, h("table", {}, h("thead", {}, row("th", headings)), body));
}

/** @param {string} text */
const nothing = (text) => h("p", { className: "card quiet" }, text);
/** @param {string} text @param {string} tone */
const badge = (text, tone) => h("span", { className: `badge ${tone}` }, text);
/** @param {string} level */
const risk = (level) => badge(level, RISK_TONES[level]);
/** @param {Children} children */
const quiet = (...children) => h("span", { className: "quiet" }, children);
/** @param {string} text */
const code = (text) => h("code", {}, text);
/** @param {string} id @param {string} text */
const say = (id, text) => find(`#${id}`).replaceChildren(...(text ? [visible(text)] : []));

/** @param {string} tag @param {object} properties @param {Children} children @returns {HTMLElement} */
function h(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...contents(children));
  return node;
}

/** @param {Child} child @returns {(Node | string)[]} */
function contents(child) {
  if (Array.isArray(child)) return child.flatMap(contents);
  if (!child) return [];
  return [typeof child === "string" ? visible(child) : child];
}

/** @param {string} text */
function visible(text) {
  /** @param {string} unit */
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(HIDDEN, (character) => character.split("").map(escaped).join(""));
}

addEventListener("hashchange", () => navigate().catch(report));
setInterval(() => document.hidden || refresh().catch(report), REFRESH_MS);
navigate().catch(report);
