"""Finding the digest that a name or a salt stands for. Only the standard library is used."""

from collections.abc import Sequence

from jst.artifacts.salts import SALT, Flat, Opening, Salt
from jst.circuit.layout import Layout, Section
from jst.errors import DataError


def hashed_section(layout: Layout, role: str, name: str | None = None) -> Section:
    """The section whose digest is that of the tensor `name` alone, or else the role's only one."""
    (side,) = (each for each in layout.roles if each.role == role)
    hashed, word = layout.hashed(role), role[:-1]
    if name is None and len(hashed) == 1:
        return hashed[0]
    if name is None and hashed:
        names = ", ".join(repr(section.name) for section in hashed)
        raise DataError(
            f"The {role} {names} each have a digest.", f"Name the {word} that is meant."
        )
    if name is None:
        raise DataError(
            f"This circuit does not hash its {role}, so they have no digest.",
            f"Do without, or compile it with --{word}-visibility hashed.",
        )
    if name not in side.names:
        raise DataError(
            f"This circuit has no {word} {name!r}.",
            f"Its {role} are {', '.join(map(repr, side.names))}.",
        )
    (section,) = (part for part in side.parts if name in part.names)
    remedy = f"compile with --{word}-visibility NAME=hashed."
    if section.visibility != "hashed":
        message = f"The {word} {name!r} is {section.visibility}, so it has no digest."
        raise DataError(message, f"Do without, or {remedy}")
    if len(section.tensors) > 1:
        message = f"This circuit hashes all its {role} together, so {name!r} has no digest alone."
        raise DataError(message, f"Leave the name out, or {remedy}")
    return section


def input_openings(salt: Salt) -> dict[str, Opening]:
    """The salt's openings of inputs. It must have one."""
    if not (openings := salt.of("inputs")):
        raise DataError(f"{salt.place} holds no salt for the inputs.", SALT.remedy)
    return openings


def committed_inputs(layout: Layout, salts: Sequence[Salt], inputs: Flat) -> dict[str, Opening]:
    """The opening for each hashed section of `inputs` that has one among the salts.

    A digest binds no name, so a salt from another circuit serves the input that it opens.
    """
    sections = {section.key: section for section in layout.hashed("inputs")}
    if salts and not sections:
        raise DataError(
            "This circuit does not hash its input, so it takes no salt.",
            "Compile it with --input-visibility hashed.",
        )
    given = [(key, x, salt.place) for salt in salts for key, x in input_openings(salt).items()]
    found: dict[str, Opening] = {}
    for key, opening, place in sorted(given, key=lambda each: each[0] not in sections):
        # Two inputs may be equal. Then the salt's own name decides, or else which is still free.
        ranked = sorted(sections.values(), key=lambda x: (x.key != key, x.key in found))
        opened = (x for x in ranked if x.digest(inputs, opening.salt) == opening.digest)
        if (section := next(opened, None)) is None:
            raise opening.mismatch(ranked[0])
        if found.setdefault(section.key, opening) != opening:
            raise DataError(
                f"{place} is a second commitment to the {section.title}.", "Give one salt for each."
            )
    return found
