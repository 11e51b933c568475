"""What a caller sees of a C export: its declarations, named indices, categories and labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from shallows.export.c_syntax import TYPES, block, comment, literal, loop, string
from shallows.export.legend import identifiers, quoted
from shallows.export.program import Program

_FIND = """\
/* The index of the name that is this text, ignoring spaces around it; or else of the one name that
 * differs from it only in the case of ASCII letters; or else NAN. */
static {real} {name}_find(const char *const *names, int count, const char *text) {{
    int length = 0, similar = 0, found = 0;
    while (*text == ' ' || (*text >= '\\t' && *text <= '\\r')) text++;
    for (int i = 0; text[i]; i++) {{
        if (text[i] != ' ' && (text[i] < '\\t' || text[i] > '\\r')) length = i + 1;
    }}
    for (int k = 0; k < count; k++) {{
        int i = 0, is_exact = 1;
        for (; i < length; i++) {{
            const int a = names[k][i], b = text[i], lower = a | 32;
            if (a != b && !(lower >= 'a' && lower <= 'z' && lower == (b | 32))) break;
            is_exact = is_exact && a == b;
        }}
        if (i < length || names[k][i]) continue;
        if (is_exact) return ({real})k;
        similar++;
        found = k;
    }}
    return similar == 1 ? ({real})found : ({real})NAN;
}}"""

_USES = {
    "y": "Writes the outputs for one sample",
    "in_range": "1 if every input is within the range of the training rows, else 0",
    "std": "Writes the standard deviation of a new measurement about each output",
}


class Interface:
    """The parts of the file that hold the user's names, each as lines."""

    def __init__(self, program: Program, name: str) -> None:
        self.legend, self.name, self.y = program.legend, name, program.results["y"]
        self.real = real = TYPES[self.y.dtype.name]
        self.columns, self.classes = self.legend.columns, self.legend.classes
        self.has_categories = any(column.categories for column in self.columns)
        signatures = {
            "y": f"void {name}(const {real} *x, {real} *y)",
            "in_range": f"int {name}_in_range(const {real} *x)",
            "std": f"void {name}_std(const {real} *x, {real} *std)",
        }
        self.signatures = {result: signatures[result] for result in program.results}
        self.category_signature = f"{real} {name}_category(int input, const char *text)"
        self.label_signature = f"const char *{name}_label(const {real} *y)"
        self.labels_signature = f"void {name}_labels(const {real} *y, int *labels)"

    def heading(self) -> Iterator[list[str]]:
        """Yield the opening comment and the declarations, which can serve as a header."""
        inputs, outputs = len(self.columns), self.y.size
        about = [
            self.legend.summary,
            f"It reads x[{inputs}], one sample, and writes y[{outputs}].",
            *(f"  {line}" for line in self.legend.lines("{}[{}]", 0, "NAN")),
        ]
        yield [*comment(about), "", "#include <math.h>"]
        yield from self.enumerations()
        for result, signature in self.signatures.items():
            yield [f"/* {_USES[result]} */", f"{signature};"]
        if self.has_categories:
            use = "/* What to put in x[input] for a category, from its name in UTF-8 */"
            yield [use, f"{self.category_signature};"]
        if self.legend.threshold is not None:
            yield [
                "/* Writes 1 or 0 for each label, given the outputs */",
                f"{self.labels_signature};",
            ]
        if self.classes:
            yield ["/* The most probable class, given the outputs */", f"{self.label_signature};"]

    def enumerations(self) -> Iterator[list[str]]:
        taken: set[str] = set()
        inputs = identifiers(f"{self.name}_x", self.legend.inputs, taken)
        outputs = identifiers(f"{self.name}_y", self.legend.outputs, taken)
        enumerations = {"Indices in x": inputs, "Indices in y": outputs}
        for i, column in enumerate(self.columns):
            prefix = list(inputs)[i] if inputs else f"{self.name}_x_{i}"
            enumerations[f"Values of x[{i}]"] = identifiers(prefix, column.categories, taken)
        for title, members in enumerations.items():
            if members:
                lines = (f"    {each}, /* {quoted(text)} */" for each, text in members.items())
                yield [f"/* {title} */", "enum {", *lines, "};"]

    def functions(self) -> Iterator[list[str]]:
        """Yield the definitions of the functions that take or give text."""
        if self.has_categories:
            yield _FIND.format(name=self.name, real=self.real).splitlines()
            yield block(self.category_signature, self.category())
        if self.legend.threshold is not None:
            middle = self.y.dtype.type(self.legend.threshold)
            each = loop(self.y.size, f"labels[i] = y[i] > {literal(middle)};")
            yield block(self.labels_signature, each)
        if self.classes:
            best = ["const int best = 2 * y[0] > 1;"]
            if (outputs := self.y.size) > 1:
                best = ["int best = 0;", *loop(outputs, "if (y[i] > y[best]) best = i;")]
            body = [*_strings("labels", self.classes), *best, "return labels[best];"]
            yield block(self.label_signature, body)

    def category(self) -> Iterator[str]:
        for i, column in enumerate(self.columns):
            if count := len(column.categories):
                find = f"return {self.name}_find(names, {count}, text);"
                body = [*_strings("names", column.categories), find]
                yield from block(f"if (input == {i} && text)", body)
        yield f"return ({self.real})NAN;"


def _strings(name: str, texts: Iterable[object]) -> list[str]:
    lines = (f"    {string(text)}," for text in texts)
    return [f"static const char *const {name}[] = {{", *lines, "};"]
