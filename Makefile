PYTHON ?= python3
# A folder of evaluation data. Without it, the tests that read it are left out.
DATA ?=
PYTEST_ARGS ?= --numprocesses=2
TOOLSHED_BIN ?= target/release/toolshed
SECONDS ?= 300
FUZZ_TARGETS ?= $(notdir $(wildcard fuzz/seeds/*))

# scripts/tools.py pins each tool, and installs it as .tools/NAME/bin/*.
INSTALL := $(PYTHON) -m scripts.tools
LINT_TOOLS := python shellcheck node node-packages
TEST_TOOLS := python envoy node node-packages redis-server chromium opa tinyproxy guardrails prometheus promtool
TEST_TOOLS += kustomize etcd kube-apiserver docker-compose crane cargo-deny verify playwright-mcp
SHIPPED_TESTS := $(patsubst %,tests/test_%.py,manifests kubernetes control_planes kong containers dist envoy_yaml demo)
WASM_PACKAGES := $(addprefix --package toolshed-,mcp redact config policy filter)
VENV := .tools/python/bin
NPM_BIN := tests/node/node_modules/.bin
CARGO_FUZZ := .tools/cargo-fuzz/bin/cargo-fuzz
# Sanitizers need a nightly compiler, and our code has no `unsafe`.
FUZZ_BUILD := --sanitizer none --debug-assertions --codegen-units 16 --target-dir target/fuzz
export PATH := $(CURDIR)/.tools/node/bin:$(PATH)

.PHONY: help build run envoy-config dist verify demo test test-rust test-wasm test-e2e test-oldest-envoy
.PHONY: test-oldest-envoy-briefly chaos soak bench evaluate-redaction fuzz rmcp-client lint lint-rust lint-scripts format pins schemas
.PHONY: reference
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: rust-target-wasm32-wasip1 ## Build target/release/toolshed, with the filter inside
	cargo build --locked --release

run: build ## Start the demo, and print how to call it
	@$(PYTHON) -m scripts.demo

envoy-config: ## Write envoy/envoy.yaml, and the module and keys that it names
	grep '^#' envoy/envoy.yaml > target/envoy.yaml
	$(TOOLSHED_BIN) envoy-config --config config/toolshed.toml --module target/filter.wasm >> target/envoy.yaml
	mv target/envoy.yaml envoy/envoy.yaml

dist: build ## Pack the binary and the filter into target/dist
	$(PYTHON) -m scripts.dist target/dist

verify: build ## Check dependencies, secrets, the Dockerfile, shipped configurations and `cargo install`
	$(PYTHON) -m scripts.verify
	$(INSTALL) python
	$(VENV)/pytest $(PYTEST_ARGS) $(SHIPPED_TESTS) tests/slow_cargo_install.py

demo: $(if $(filter target/release/toolshed,$(TOOLSHED_BIN)),build) ## Play an incident through the gateway, with a real MCP client
	@$(INSTALL) python
	@PYTHONPATH=tests $(VENV)/python -m scripts.incident

test: test-rust test-wasm test-e2e test-oldest-envoy-briefly ## Run every test

# No unit test starts the filter, so none is built.
test-rust: ## Run the Rust tests
	$(INSTALL) redis-server
	PATH="$(CURDIR)/.tools/redis-server/bin:$$PATH" TOOLSHED_FILTER_WASM=/dev/null cargo test --locked --workspace

test-wasm: rust-target-wasm32-unknown-unknown ## Run the tests of the filter's crates as wasm32
	$(INSTALL) node wasm-bindgen-test-runner
	PATH="$(CURDIR)/.tools/wasm-bindgen-test-runner/bin:$$PATH" \
	CARGO_TARGET_WASM32_UNKNOWN_UNKNOWN_RUNNER=wasm-bindgen-test-runner \
	cargo test --locked $(WASM_PACKAGES) --lib --target wasm32-unknown-unknown

test-e2e: build rmcp-client ## Run the end-to-end tests, through real Envoy
	$(INSTALL) $(TEST_TOOLS)
	$(VENV)/pytest $(PYTEST_ARGS) $(if $(DATA),--data="$(DATA)")

test-oldest-envoy: build rmcp-client ## Run the end-to-end tests on the oldest supported Envoy
	$(INSTALL) $(TEST_TOOLS) envoy-oldest
	TOOLSHED_ENVOY="$(CURDIR)/.tools/envoy-oldest/bin/envoy" $(VENV)/pytest $(PYTEST_ARGS) $(OLDEST_TESTS)

test-oldest-envoy-briefly: OLDEST_TESTS := tests/test_calls.py tests/test_control_planes.py
test-oldest-envoy-briefly: test-oldest-envoy

chaos: build ## Break each dependency under load, and run each noisy neighbour
	$(INSTALL) python envoy redis-server
	$(VENV)/pytest --verbose tests/chaos/test_faults.py $(wildcard tests/chaos/test_*neighbour*.py)

soak: build ## Check memory over a million calls, growth with size, 5,000 calls in flight and 10,000 sessions
	cargo build --locked --release --package toolshed-bench
	$(INSTALL) python envoy redis-server
	$(VENV)/pytest --verbose tests/chaos/test_growth.py

bench: build ## Measure Toolshed beside plain Envoy and its peers
	cargo build --locked --release --package toolshed-bench
	$(INSTALL) python envoy redis-server mcp-proxy
	PYTHONPATH=tests $(VENV)/python -m bench $(BENCH_ARGS) $(if $(DATA),--data="$(DATA)")

evaluate-redaction: ## Measure how many real files redaction alters, and how many secrets it removes
	cargo build --locked --release --package toolshed-redact --example redact_lines
	$(INSTALL) python
	PYTHONPATH=tests $(VENV)/python -m bench.redaction target/release/examples/redact_lines $(EVALUATION_ARGS)

fuzz: fuzz/Cargo.lock ## Run each fuzz target for SECONDS
	$(INSTALL) cargo-fuzz
	$(CARGO_FUZZ) build $(FUZZ_BUILD)
	set -e; for target in $(FUZZ_TARGETS); do \
		mkdir -p fuzz/corpus/$$target; \
		$(CARGO_FUZZ) run $(FUZZ_BUILD) $$target fuzz/corpus/$$target fuzz/seeds/$$target -- \
			-dict=fuzz/words.dict -max_len=2048 -timeout=5 -max_total_time=$(SECONDS); \
	done

# The targets are built with the versions that the product has.
fuzz/Cargo.lock: Cargo.lock fuzz/Cargo.toml
	cp Cargo.lock $@

rmcp-client:
	cargo build --locked --manifest-path tests/rmcp-client/Cargo.toml --target-dir target

lint: lint-scripts lint-rust ## Check formatting, lints, types and import cycles

lint-rust: fuzz/Cargo.lock rust-target-wasm32-wasip1 rust-target-wasm32-unknown-unknown
	cargo fmt --all --check
	cargo fmt --check --manifest-path tests/rmcp-client/Cargo.toml
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --package toolshed-filter-wasm --target wasm32-wasip1 -- -D warnings
	cargo clippy --locked $(WASM_PACKAGES) --all-targets --target wasm32-unknown-unknown -- -D warnings
	cargo clippy --manifest-path fuzz/Cargo.toml --no-default-features --target-dir target -- -D warnings

lint-scripts:
	$(INSTALL) $(LINT_TOOLS)
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	$(PYTHON) -m scripts.check_cycles
	.tools/shellcheck/bin/shellcheck .ci/run $$(git ls-files '*.sh')
	$(NPM_BIN)/biome check --error-on-warnings
	$(NPM_BIN)/tsc --project tests/node

format: ## Format every source file
	$(INSTALL) $(LINT_TOOLS)
	cargo fmt --all
	cargo fmt --manifest-path fuzz/Cargo.toml
	$(VENV)/ruff check --fix-only
	$(VENV)/ruff format
	$(NPM_BIN)/biome check --write

pins: ## Pin the Python packages that pyproject.toml names
	$(INSTALL) --pin

schemas: rust-target-wasm32-wasip1 ## Refresh schemas/ after a change to a file format
	cargo run --locked --quiet -- schema --write schemas

reference: schemas ## Refresh schemas/ and the generated pages in docs/reference/
	TOOLSHED_BIN=target/debug/toolshed $(PYTHON) -m scripts.reference

rust-target-%:
	@test -d "$$(rustc --print target-libdir --target $*)" || rustup target add $*
