"""The variables of a functional mock-up unit, and the XML that declares them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from shallows.export.headings import Headings
from shallows.export.program import Program


@dataclass(frozen=True)
class Variable:
    """An input, output or parameter, which is element `index` of the C array `array`.

    An enumeration is held as an index of its `items`, though a simulator counts them from 1.
    An output that `is_direct` follows the inputs without waiting for time to pass.
    """

    name: str
    array: str
    index: int
    type: Literal["Real", "Enumeration", "Boolean"] = "Real"
    items: tuple[object, ...] = ()
    start: float = 0.0
    about: str = ""
    is_direct: bool = True

    @property
    def causality(self) -> str:
        return {"x": "input", "y_start": "parameter", "seconds": "parameter"}.get(
            self.array, "output"
        )


def variables_of(program: Program) -> list[Variable]:
    """Return the variables, in the order of their value references. Unused columns have none."""
    legend, headings, found = program.legend, Headings.of(program), []
    for i, (name, column) in enumerate(zip(headings.inputs, legend.columns, strict=True)):
        if column.categories:
            found.append(Variable(name, "x", i, "Enumeration", (*column.categories, "unknown")))
        elif column.kind != "unused":
            about = "A date, in days since 1970-01-01 UTC" * (column.kind == "date")
            found.append(Variable(name, "x", i, start=legend.typical[i], about=about))
    found += [Variable(name, "y", i) for i, name in enumerate(headings.outputs)]
    for i, name in enumerate(headings.labels):
        items = (*legend.classes, "unknown") if legend.classes else ()
        found.append(Variable(name, "label", i, "Enumeration" if items else "Boolean", items))
    about = "Whether every input is within the range of the training rows"
    return with_unique_names([*found, Variable("in_range", "in_range", 0, "Boolean", about=about)])


def with_unique_names(variables: Sequence[Variable]) -> list[Variable]:
    """Rename whichever variables clash. The last keeps its name, which is not the user's."""
    *found, last = variables
    # Simulators add a variable that is called time.
    _, _, *names = _unique(["time", last.name, *(each.name for each in found)])
    return [*(replace(each, name=name) for each, name in zip(found, names, strict=True)), last]


def description(name: str, guid: str, summary: str, variables: Sequence[Variable]) -> bytes:
    """Return ``modelDescription.xml``."""
    root = Element("fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid)
    root.attrib |= {"description": summary, "generationTool": "shallows"}
    abilities = (
        *("canHandleVariableCommunicationStepSize", "canNotUseMemoryManagementFunctions"),
        *("canGetAndSetFMUstate", "canSerializeFMUstate"),
    )
    unit = SubElement(root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=name)
    SubElement(SubElement(unit, "SourceFiles"), "File", name=f"{name}.c")
    types = Element("TypeDefinitions")
    declared = Element("ModelVariables")
    declared.extend([_declared(each, k, types) for k, each in enumerate(variables)])
    root.extend([types, declared] if len(types) else [declared])
    structure = SubElement(root, "ModelStructure")
    numbered = {str(k): each for k, each in enumerate(variables, 1)}
    inputs = " ".join(k for k, each in numbered.items() if each.causality == "input")
    known = " ".join(k for k, each in numbered.items() if each.causality != "output")
    outputs, initial = SubElement(structure, "Outputs"), SubElement(structure, "InitialUnknowns")
    for k, each in numbered.items():
        if each.causality == "output":
            SubElement(outputs, "Unknown", index=k, dependencies=inputs * each.is_direct)
            SubElement(initial, "Unknown", index=k, dependencies=known)
    indent(root)
    content: bytes = tostring(root, "UTF-8", xml_declaration=True)
    return content


def _declared(variable: Variable, reference: int, types: Element) -> Element:
    """Return a variable's element, and add its enumeration, if it has one, to `types`."""
    element = Element("ScalarVariable", name=variable.name, valueReference=str(reference))
    element.set("causality", variable.causality)
    variability = "continuous" if variable.type == "Real" else "discrete"
    element.set("variability", "fixed" if variable.causality == "parameter" else variability)
    if variable.about:
        element.set("description", variable.about)
    value = SubElement(element, variable.type)
    if variable.causality != "output":
        value.set("start", repr(int(variable.start) + 1 if variable.items else variable.start))
    if variable.items:
        value.set("declaredType", name := f"shallows_enumeration_{reference}")
        items = SubElement(SubElement(types, "SimpleType", name=name), "Enumeration")
        for k, item in enumerate(_unique(variable.items), 1):
            SubElement(items, "Item", name=item, value=str(k))
    return element


def _unique(names: Iterable[object]) -> list[str]:
    """Return the names with unprintable characters escaped, and ``_`` after any that is taken."""
    found: dict[str, None] = {}
    for each in names:
        name = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(each))
        while not name or name in found:
            name += "_"
        found[name] = None
    return [*found]
