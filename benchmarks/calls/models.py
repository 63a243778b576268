"""The type of a structured answer."""

from pydantic import BaseModel


class Line(BaseModel):
    description: str
    quantity: int
    price: float


class Invoice(BaseModel):
    number: str
    vendor: str
    total: float
    paid: bool
    lines: list[Line]
