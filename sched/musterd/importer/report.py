"""What an import took, and what it left."""

from collections import Counter

from msgspec import Struct, field

_EXAMPLES = 20


class Report(Struct):
    imported: Counter[str] = field(default_factory=Counter)
    settings: dict[str, object] = {}
    left: list[str] = []
    """Everything that was not carried over, with the reason."""
    repaired: list[str] = []
    """Mistakes in files that were read in spite of them."""
    rows: Counter[str] = field(default_factory=Counter)
    """How many of each kind were left. `left` names only the first few."""

    def leave(self, what: str, why: str) -> None:
        self.left.append(f"{what}: {why}")

    def leave_row(self, kind: str, name: object, why: str) -> None:
        self.rows[kind] += 1
        if self.rows[kind] <= _EXAMPLES:
            self.leave(f"{kind} {name}", why)

    def all_left(self) -> list[str]:
        unnamed = ((kind, count - _EXAMPLES) for kind, count in self.rows.items() if count > _EXAMPLES)
        return [*dict.fromkeys(self.left), *(f"{kind}: {count:,} more" for kind, count in unnamed)]
