"""A doubly linked list whose members carry their own links, so that joining and leaving it allocate nothing."""

from typing import Self

from mypy_extensions import i64


class Link:
    """A member of at most one line."""

    def __init__(self) -> None:
        self.before: Self | None = None
        self.after: Self | None = None


class Line[T: Link]:
    def __init__(self) -> None:
        self.first: T | None = None
        self.last: T | None = None
        self.size: i64 = 0

    def append(self, member: T) -> None:
        last = self.last
        if last is None:
            self.first = member
        else:
            last.after = member
            member.before = last
        self.last = member
        self.size += 1

    def remove(self, member: T) -> None:
        before, after = member.before, member.after
        if before is None:
            self.first = after
        else:
            before.after = after
            member.before = None
        if after is None:
            self.last = before
        else:
            after.before = before
            member.after = None
        self.size -= 1

    def members(self) -> list[T]:
        members = []
        member = self.first
        while member is not None:
            members.append(member)
            member = member.after
        return members
