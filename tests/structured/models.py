"""The types that the replies in these tests are read as."""

import datetime
import enum

from pydantic import BaseModel


class Invoice(BaseModel):
    total: float
    currency: str
    is_fraudulent: bool
    note: str | None = None


class Address(BaseModel):
    street: str
    city: str


class Person(BaseModel):
    name: str
    age: int
    tags: list[str] = []
    address: Address | None = None


class Snippet(BaseModel):
    language: str
    code: str


class Event(BaseModel):
    title: str
    day: datetime.date


class Settings(BaseModel):
    theme: str | None = None
    size: int | None = None


class Sentiment(enum.Enum):
    POSITIVE = "positive"
    NEGATIVE = "negative"
    NEUTRAL = "neutral"


People = list[Person]
Words = list[str]
TYPES = {tp.__name__: tp for tp in (Invoice, Person, Snippet, Event, Settings, Sentiment)}
TYPES |= {"People": People, "Words": Words, "Int": int, "Bool": bool}
