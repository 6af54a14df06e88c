"""Made-up secrets in several styles, placed in each form under forms/."""

import base64
import html
import random
import re
import string
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

from bench.redaction.samples import Sample

SECRETS_PER_STYLE = 3
ALPHANUMERIC = string.ascii_letters + string.digits
WORDS = """maple river falcon copper velvet harbor tundra pepper lantern orbit walnut meadow quartz ember glacier
biscuit canyon dolphin thistle marble juniper saddle comet whisper anchor pumpkin zebra violin cactus monkey"""

Style = Callable[[random.Random], str]


def _draw(alphabet: str, length: int) -> Style:
    return lambda generator: "".join(generator.choices(alphabet, k=length))


def _draw_words(generator: random.Random, count: int) -> list[str]:
    return generator.sample(WORDS.split(), count)


def _draw_symbols(generator: random.Random) -> str:
    return generator.choice(string.ascii_letters) + _draw(ALPHANUMERIC + "!@#$%^&*-_+=?", 15)(generator)


def _draw_memorable(generator: random.Random) -> str:
    words = "".join(word.title() for word in _draw_words(generator, generator.randint(1, 2)))
    return f"{words}{generator.randint(10, 2099)}{generator.choice(['', '!', '#', '$'])}"


KEY_STYLES: dict[str, Style] = {
    "alphanumeric": _draw(ALPHANUMERIC, 32),
    "hex": _draw("0123456789abcdef", 40),
    "base64": lambda generator: base64.b64encode(generator.randbytes(32)).decode(),
    "base64url": lambda generator: base64.urlsafe_b64encode(generator.randbytes(30)).decode(),
    "uuid": lambda generator: str(uuid.UUID(bytes=generator.randbytes(16), version=4)),
    "lowercase": _draw(string.ascii_lowercase + string.digits, 20),
}
PASSWORD_STYLES: dict[str, Style] = {
    "alphanumeric": _draw(ALPHANUMERIC, 24),
    "hex": _draw("0123456789abcdef", 32),
    "short": _draw(ALPHANUMERIC, 10),
    "symbols": _draw_symbols,
    "memorable": _draw_memorable,
    "passphrase": lambda generator: "-".join(_draw_words(generator, 4)),
}
ENCODINGS: dict[str | None, Callable[[str], str]] = {
    None: str,
    "url": lambda secret: quote(secret, safe=""),
    "xml": html.escape,
    "base64": lambda secret: base64.b64encode(secret.encode()).decode(),
}
SLOT = re.compile(r"«(password|key)(?: (\w+))?»")


def generate_samples(half: str) -> Iterator[Sample]:
    forms = (Path(__file__).parent / "forms" / f"{half}.txt").read_text()
    _, *parts = re.split(r"^== (.+)\n", forms, flags=re.MULTILINE)
    for name, form in zip(parts[::2], parts[1::2], strict=True):
        yield from _fill_form(name, form)


def _fill_form(name: str, form: str) -> Iterator[Sample]:
    before, kind, encoding, after = SLOT.split(form)
    generator = random.Random(name)
    for style, draw in (KEY_STYLES if kind == "key" else PASSWORD_STYLES).items():
        for _ in range(SECRETS_PER_STYLE):
            secret = ENCODINGS[encoding](draw(generator))
            yield Sample(name, f"{style}/{name}", before + secret + after, secret)
