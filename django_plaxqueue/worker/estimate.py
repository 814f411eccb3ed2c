from dataclasses import dataclass


@dataclass(slots=True)
class RuntimeEstimate:
    """How long a queue's runs have been taking. It decides how many jobs to claim ahead."""

    #: The latest estimate of any queue with the same handler function, for one that has run nothing yet.
    similar: "RuntimeEstimate | None" = None
    seconds: float | None = None

    @property
    def expected(self) -> float | None:
        return self.similar.seconds if self.seconds is None and self.similar else self.seconds

    def forget(self) -> None:
        self.similar = self.seconds = None

    def add(self, seconds: float) -> None:
        # Quick to rise and slow to fall: too small a prefetch only costs speed.
        known = self.seconds or seconds
        self.seconds = known + (seconds - known) * (0.25 if seconds > known else 0.1)
        if self.similar:
            self.similar.seconds = self.seconds
