"""A conversation env of your own, with tools, a state and a simulated user.

python examples/conversation.py --model openai:NAME
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import Any

from reflexion_gym import ConversationEnv, Model, Outcome, evaluate

LOANS = {"Kim": ["Dune", "Emma", "Ulysses"], "Noor": ["Beloved", "Kindred"]}
Wish = tuple[str, list[str]]  # a reader, and the books that they want to keep for longer


def tool(name: str, description: str, *parameters: str) -> dict[str, Any]:
    schema = {"type": "object", "properties": {each: {"type": "string"} for each in parameters}, "required": parameters}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


class LibraryDesk(ConversationEnv[Wish]):
    instructions = "You work at a library's desk. Ask for the reader's name, and renew only the books that they name."
    tool_schemas = (tool("loans", "Lists a reader's books.", "reader"), tool("renew", "Renews one.", "reader", "title"))
    max_steps = 10

    def load_tasks(self, split: str, data: Any) -> Mapping[str, Wish]:
        return {"two-books": ("Kim", ["Dune", "Emma"]), "one-book": ("Noor", ["Kindred"])}

    def start(self, task: Wish) -> str:
        self.reader, self.wanted = task
        self.renewed: set[tuple[str, str]] = set()
        role = (
            f"You are {self.reader}, at a library's desk. You want to renew {' and '.join(self.wanted)}. Be brief, and "
            "give your name only when asked. Once it is done, reply with GOODBYE alone."
        )
        self.users_chat = [{"role": "system", "content": role}]
        return self.hear("How can I help?").observation

    def hear(self, message: str) -> Outcome:
        self.users_chat.append({"role": "user", "content": message})
        answer = self.model(self.users_chat).text
        self.users_chat.append({"role": "assistant", "content": answer})
        return Outcome(answer, done="GOODBYE" in answer)

    def call_tool(self, name: str, arguments: Mapping[str, Any]) -> str:
        books = LOANS.get(arguments["reader"], [])
        if name == "loans":
            return ", ".join(books) or "There is no such reader."
        if arguments["title"] not in books:
            return "That reader has no such book."
        self.renewed.add((arguments["reader"], arguments["title"]))
        return "Renewed."

    def on_trial_end(self) -> Outcome:
        """The state counts, whether the user left or the steps ran out."""
        is_right = self.renewed == {(self.reader, title) for title in self.wanted}
        return Outcome("", True, is_right, feedback="" if is_right else "The reader did not get what they came for.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    given = parser.parse_args()
    model = Model(given.model, base_url=given.base_url)
    print(evaluate(LibraryDesk, model=model, models={"env": model}, repeats=2).summary())
