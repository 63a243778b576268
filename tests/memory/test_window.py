from tramai import Message
from tramai_memory import MessageWindowChatMemory


def turn(*texts):
    return [Message("user", text) for text in texts]


def test_a_window_drops_whole_turns_and_keeps_the_newest():
    memory = MessageWindowChatMemory(max_messages=4)
    for each in (turn("a", "b", "c"), turn("d", "e")):
        memory.append("x", each)
    assert memory.load("x") == turn("d", "e")
    memory.append("x", turn(*"fghij"))
    assert memory.load("x") == turn(*"fghij")


def test_a_window_keeps_within_its_tokens():
    memory = MessageWindowChatMemory(max_tokens=50)
    for text in ("a" * 400, "b", "c"):
        memory.append("x", turn(text))
    assert memory.load("x") == turn("b", "c")


def test_the_conversation_used_longest_ago_is_forgotten():
    memory = MessageWindowChatMemory(max_conversations=2)
    memory.append("x", turn("a"))
    memory.append("y", turn("b"))
    memory.load("x")
    memory.append("z", turn("c"))
    assert [memory.load(id) for id in "xyz"] == [turn("a"), [], turn("c")]


def test_a_conversation_in_the_process_keeps_its_last_thousand_turns():
    memory = MessageWindowChatMemory()
    for n in range(1005):
        memory.append("x", turn(str(n)))
    assert memory.history("x") == turn(*map(str, range(5, 1005)))
