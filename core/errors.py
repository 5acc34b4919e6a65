"""The errors that the core raises."""


class CoreError(ValueError):
    """An argument that the core cannot use."""


class CorruptModelError(CoreError):
    """Stored state that does not describe a valid model."""


class MissingExtraError(CoreError):
    """A valid model with a part that only an optional extra defines."""


class ImpossibleQueryError(CoreError):
    """Known labels that leave no possible set."""

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return (
            f"The known labels of row {self.row + 1} leave no possible set. "
            "Reject fewer labels, set `allow_empty=true`, or check them against the model's rules."
        )
