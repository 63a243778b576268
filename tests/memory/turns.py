from tramai import Message

NEWER = '{"version":2,"messages":[]}'
DAMAGED = [
    "",
    "null",
    "[" * 100_000,
    '{"version":1,"messages":[{"role":"user","content":"cut',
    '{"version":0,"messages":[{"role":"user","content":""}]}',
]
DAMAGED_INSIDE = [
    '{"version":1,"messages":[]}',
    '{"version":1,"messages":[{"role":"user","content":5}]}',
    '{"version":1,"messages":[{"role":"user","content":"","is_errox":true}]}',
    '{"version":1,"messages":[{"role":"user","content":"","attachments":[{"kind":"image"}]}]}',
    '{"version":1,"messages":[{"role":"user","content":"","attachments":[{"kind":"image","data":"*"}]}]}',
]


def turn(text):
    return [Message("user", str(text)), Message("assistant", str(text))]
