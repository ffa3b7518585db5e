"""The record of a member's first steps, which stores of the second release hold."""

from pydantic import BaseModel

Sample = tuple[str, list[float]]
"""Of one variable: a digest of what must repeat exactly, and numbers that may be rounded."""


class Behaviour(BaseModel, frozen=True):
    """The first steps of one member, to be repeated before the store is served or extended."""

    member: int
    steps: int
    seconds: float
    machine: str
    """A digest that differs where rounding may."""
    variables: dict[str, Sample]
    constants: dict[str, Sample]
    """The arrays and generators that the model's code refers to, and that those steps leave."""
    unsteady: list[str] = []
    """Variables that differed when the steps were repeated at once, and so are not compared."""
    shared: list[str] = []
    """The likely cause of that: what the steps changed outside their member."""
    mentioned: dict[str, str] = {}
    """A digest of each environment variable and file that the model's code or parameters name."""
    reads_clock: bool = False
    draws_globally: bool = False
