"""Write docs/api.md from the docstrings, and the table of defaults from their rules: `make docs`."""

import dataclasses
import inspect
import re
import textwrap
from pathlib import Path

import memejax as mj

MODULES = {"mj": mj} | {
    f"mj.{name}": getattr(mj, name)
    for name in ("memes", "selectors", "surrogates", "programs", "presets", "problems", "plot", "testing")
}
# The classes whose methods users call or write.
WITH_METHODS = (
    "Algorithm",
    "Space",
    "Meme",
    "Selector",
    "Surrogate",
    "Ensemble",
    "Optimizer",
    "Programs",
    "Result",
    "SymbolicRegressor",
)


def signature(function):
    if isinstance(function, type) and issubclass(function, Exception):
        return ""

    def shown(parameter):
        default = parameter.default
        is_opaque = default is dataclasses.MISSING or " at 0x" in repr(default)
        return parameter.replace(annotation=parameter.empty, default=... if is_opaque else default)

    parameters = [
        shown(each)
        for each in inspect.signature(function).parameters.values()
        if each.name[0] != "_" and each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def markdown(docstring):
    """Google-style sections become lists. Indented blocks are Markdown's code blocks already."""

    def section(match):
        entries = re.split(r"\n(?=\S)", textwrap.dedent(match[2]).strip())
        items = (re.sub(r"^(\w+):", r"`\1`:", " ".join(entry.split())) for entry in entries)
        return f"{match[1]}:\n\n" + "".join(f"- {item}\n" for item in items)

    def example(match):
        return f"```pycon\n{textwrap.dedent(match[1]).strip()}\n```\n"

    docstring = re.sub(r"Example:\n((?: {4}.*\n?)+)", example, docstring)
    return re.sub(r"(Args|Attributes|Returns):\n((?: {4}.*\n?)+)", section, docstring).replace("::\n", ":\n").strip()


def entry(name, member):
    yield f"### `{name}`\n\n`{name}{signature(member)}`\n\n{markdown(inspect.getdoc(member) or '')}\n"
    for method, value in vars(member).items() if member.__name__ in WITH_METHODS else ():
        if (
            method[0] != "_"
            and not method.startswith("set_")
            and (value.__doc__ or inspect.isfunction(value))
            and hasattr(value, "__get__")
        ):
            own = getattr(member, method)
            text = markdown(inspect.getdoc(own) or "") if value.__doc__ else ""
            yield f"**`{method}{signature(own) if callable(own) else ''}`** {text}".rstrip() + "\n"


def reference():
    parts, seen = ["# API reference\n\nBuilt from the docstrings by `make docs`.\n"], set()
    for prefix, module in MODULES.items():
        parts.append(f"## `{prefix}`\n")
        for name in module.__all__:
            member = getattr(module, name)
            if callable(member) and id(member) not in seen:
                seen.add(id(member))
                parts += entry(f"{prefix}.{name}", member)
    return "\n".join(parts)


def with_defaults(page):
    """The page with its table of default algorithms brought up to date."""
    rows = [
        f"| {rule.when} | `{rule.recipe.__name__}` | {inspect.getdoc(rule.recipe).splitlines()[0].rstrip('.')} |\n"
        for rule in mj.presets.RULES
    ]
    header = "| When | Preset | What runs |\n|---|---|---|\n"
    before, _, rest = page.partition(header)
    return before + header + "".join(rows) + rest[rest.index("\n\n") + 1 :]


if __name__ == "__main__":
    docs = Path(__file__).parents[1] / "docs"
    (docs / "api.md").write_text(reference(), encoding="utf-8")
    page = docs / "minimize.md"
    page.write_text(with_defaults(page.read_text(encoding="utf-8")), encoding="utf-8")
