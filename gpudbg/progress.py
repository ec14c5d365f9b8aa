"""How slow work tells the user what it is doing. The library is silent unless it is given a listener."""

from __future__ import annotations


class Progress:
    def doing(self, activity: str) -> None:
        """Names the work now under way. Called often: a listener shows it only when it takes a while."""

    def remark(self, message: str) -> None:
        """Something that the user should read even when the work is quick."""
