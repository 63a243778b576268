"""A stage may take images and documents alike."""

from pydantic import BaseModel

from tramai import Document, Image
from tramai.flow import START, Flow, FlowRunner

flow = Flow("files", input=list[Image | Document], output=list[Image | Document])


@flow.stage
def forward(files: list[Image | Document]) -> list[Image | Document]:
    return files


flow.route(START, to=forward)


async def test_each_file_keeps_its_kind():
    files = [
        Image.from_bytes(b"\x89PNG\r\n\x1a\n"),
        Document.from_bytes(b"%PDF-\xff"),
        Image.from_url("https://example.org/a"),
        Document.from_url("https://example.org/b"),
    ]
    assert (await FlowRunner().run(flow, files)).output == files


def test_a_model_with_several_files_comes_back_from_its_json():
    class Claim(BaseModel):
        front: Image
        back: Image
        proof: Image | Document

    photo = Image.from_bytes(b"\x89PNG\r\n\x1a\n")
    claim = Claim(front=photo, back=photo, proof=Document.from_url("https://example.org/b"))
    assert Claim.model_validate_json(claim.model_dump_json()) == claim


async def test_a_file_of_neither_kind_is_an_invalid_input():
    result = await FlowRunner().run(flow, [{"data": "PK", "media_type": "application/zip"}])
    assert result.failure.code == "invalid_input"
