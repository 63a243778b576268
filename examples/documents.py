"""Answer from a folder of .txt and .md files: python examples/documents.py QUESTION [FOLDER [MODEL]]

It needs the extras `local` and `tuning`, and no key. The sample handbook is made up.
"""

import sys
from pathlib import Path
from typing import Protocol

import numpy as np
from pydantic import BaseModel

from tramai import Embedding, Quoted, StructuredOutputError, TramaiEngine, ai_service, operation

HANDBOOK = str(Path(__file__).with_name("handbook"))


class Answer(BaseModel):
    quote: Quoted  # checked to be in the passages, so it cannot be made up
    answer: str


@ai_service("Copy the sentence of the passages that answers the question. Then answer it briefly.")
class Library(Protocol):
    @operation(model="local")
    def embed(self, texts: list[str]) -> list[Embedding]: ...

    @operation("{{ passages | join('\n') }}\n\nQuestion: {{ question }}", max_tokens=200)
    def answer(self, passages: list[str], question: str) -> Answer: ...


def main(question: str, folder: str = HANDBOOK, model: str = "local") -> None:
    files = [path for path in sorted(Path(folder).rglob("*")) if path.suffix in (".txt", ".md")]
    places = {
        " ".join(words[start : start + 150]): path  # short enough to embed
        for path in files
        for words in map(str.split, path.read_text(encoding="utf-8-sig").split("\n\n"))
        for start in range(0, len(words), 150)
    }
    if not (passages := list(places)):
        sys.exit(f"{folder} has no text in .txt or .md files.")
    with TramaiEngine(model=model) as engine:
        library = engine.create(Library)
        asked, *vectors = library.embed([question, *passages])
        nearest = [passages[index] for index in np.argsort(-np.dot(vectors, asked))[:3]]
        try:
            found = library.answer(nearest, question)
        except StructuredOutputError:
            sys.exit("The model gave no answer that the documents support.")
    if not (sources := [places[each] for each in nearest if found.quote in each]):
        sys.exit("The model quoted the question, and not the documents.")
    print(f'{found.answer}\n  "{found.quote}" ({sources[0].name})')


if __name__ == "__main__":
    main(*sys.argv[1:4]) if sys.argv[1:] else sys.exit(__doc__)
