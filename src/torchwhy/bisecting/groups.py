"""Put the changed packages in an order in which each can move from GOOD's version to BAD's."""

from collections.abc import Iterator, Mapping

from .distributions import Environment
from .interpreter import Interpreter

Group = tuple[str, ...]


def changed(good: Environment, bad: Environment) -> list[str]:
    return sorted(name for name in good.keys() | bad.keys() if good.get(name) is not bad.get(name))


def in_order(good: Environment, bad: Environment, python: Interpreter, suspicion: Mapping[str, float]) -> list[Group]:
    """The most suspected come first, each after those that it needs. Those that need each other are one group."""
    names = sorted(changed(good, bad), key=lambda name: -suspicion.get(name, 0.0))
    needs: dict[str, list[str]] = {name: [] for name in names}
    for name, other in _unmet(bad, good, python):
        if name in needs:
            needs[name].append(other)
    for name, other in _unmet(good, bad, python):
        if name in needs:
            needs[other].append(name)
    reach = {name: _reached(name, needs) for name in names}
    groups: list[Group] = []
    for name in names:
        for needed in sorted(reach[name], key=lambda one: (len(reach[one]), names.index(one))):
            if (group := tuple(one for one in names if one in reach[needed] and needed in reach[one])) not in groups:
                groups.append(group)
    return groups


def _unmet(own: Environment, other: Environment, python: Interpreter) -> Iterator[tuple[str, str]]:
    """Each package with one that it requires, where its own side meets that and the other side does not."""
    for name, one in own.items():
        for needed in one.requirements(python):
            met = [needed.name in side and side[needed.name].satisfies(needed) for side in (own, other)]
            if met == [True, False]:
                yield name, needed.name


def _reached(name: str, needs: Mapping[str, list[str]]) -> set[str]:
    found = [name]
    for one in found:
        found += [other for other in needs[one] if other not in found]
    return set(found)
