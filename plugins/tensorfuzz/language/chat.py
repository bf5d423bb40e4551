"""Compares two chat templates on conversations that hold a given text."""

from collections.abc import Iterator
from typing import NamedTuple

from rapidfuzz.distance import Prefix

from tensorfuzz import Diagnosis
from tensorfuzz.sdk.decoders import ChatTemplate, Tokeniser

GROUP = "chat template"
_TURNS = (
    ("user",),
    ("system", "user"),
    ("user", "assistant"),
    ("user", "assistant", "user"),
    ("system", "user", "assistant", "user", "assistant", "user"),
)
# Templates trim, escape and split what they are given.
_TELLING_TEXTS = ("", " a ", "a\n\nb\n", '<a> & "b" {{c}} \\', "<think>a</think>b", "\xc9\u4e2d")
_CONTEXT, _MOST_QUOTED = 12, 60


class Conversation(NamedTuple):
    messages: list[dict[str, str]]
    awaits_a_reply: bool


class ChatCheck:
    def __init__(self, ours: Tokeniser, theirs: ChatTemplate) -> None:
        self._ours, self._theirs = ours.chat_template, theirs
        self._key = ours.keys.get("chat template", GROUP)
        # Then only the variables can differ, and any one text shows that.
        is_same = self._ours is not None and self._ours.jinja == theirs.jinja
        self._is_settled = is_same and self._difference("a") is None

    def fails(self, text: str) -> bool:
        return not self._is_settled and self._difference(text) is not None

    def examples(self) -> list[str]:
        return [text for text in _TELLING_TEXTS if self.fails(text)][:1]

    def detail(self, text: str) -> str:
        difference = self._difference(text)
        assert difference is not None
        conversation, ours, theirs = difference
        start = max(0, Prefix.similarity(ours, theirs) - _CONTEXT)
        said = ", ".join(f"{each['role']} {each['content']!r}" for each in conversation.messages)
        ours, theirs = (each[start : start + _MOST_QUOTED] for each in (ours, theirs))
        return (
            f"for the conversation [{said}], from character {start + 1:,} on, the model's template "
            f"gives {ours!r}, and the source's {theirs!r}"
        )

    def diagnosis(self) -> Diagnosis:
        cause = "The chat template writes a conversation otherwise than the source's does."
        return Diagnosis(
            kind="defect",
            culprits=(self._key,),
            cause=cause if self._ours else "The model lacks the source's chat template.",
            advice=f"Set {self._key} to the source's chat template.",
        )

    def _difference(self, text: str) -> tuple[Conversation, str, str] | None:
        for conversation in _conversations(text):
            theirs = _rendered(self._theirs, conversation)
            if isinstance(theirs, Exception):  # The source says that it is no valid conversation.
                continue
            ours = _rendered(self._ours, conversation) if self._ours else ""
            if ours != theirs:
                return conversation, ours if isinstance(ours, str) else f"an error: {ours}", theirs
        return None


def _conversations(text: str) -> Iterator[Conversation]:
    """Yield the shortest first. The text takes each role's last turn, and others hold a number."""
    for roles in _TURNS:
        last_turns = {role: at for at, role in enumerate(roles)}
        for chosen in last_turns.values():
            messages = [
                {"role": role, "content": text if at == chosen else str(at + 1)}
                for at, role in enumerate(roles)
            ]
            yield Conversation(messages, awaits_a_reply=roles[-1] == "user")
    yield Conversation([{"role": "user", "content": text}], awaits_a_reply=False)


def _rendered(template: ChatTemplate, conversation: Conversation) -> str | Exception:
    """A template is code from a file, so it runs in the sandbox that Transformers keeps for it."""
    from transformers.utils.chat_template_utils import render_jinja_template

    try:
        texts, _ = render_jinja_template(
            conversations=[conversation.messages],
            chat_template=template.jinja,
            add_generation_prompt=conversation.awaits_a_reply,
            **template.special_tokens,
        )
    except Exception as error:  # Templates raise to refuse a conversation.
        return error
    return str(texts[0])
