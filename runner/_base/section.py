"""One module of an input, as the user gave it."""

from typing import AnyStr, Literal, NamedTuple

Format = Literal["hlo", "pb", "pbtxt", "stablehlo", "export", "executable"]

SEPARATOR = "// -----"


class Section(NamedTuple):
    """One module of the input."""

    file: str
    format: Format
    data: bytes
    first_line: int = 1
    number: int | None = None  # Counts from 1 in a split file.

    def locate(self, line: int | None = None, column: int | None = None) -> str:
        """How a message names this section, or a place in it, counted in the whole file."""
        if line is not None:
            return f"{self.file}:{self.first_line + line - 1}" + (f":{column}" if column else "")
        if self.number is None:
            return self.file
        return f"{self.file}:{self.first_line}: section {self.number}"


def line_at(text: AnyStr, position: int) -> int:
    return text.count("\n" if isinstance(text, str) else b"\n", 0, position) + 1
