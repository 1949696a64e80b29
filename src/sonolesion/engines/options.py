"""The choices of the settings that configure engines. Validating a setting imports no engine."""

from typing import Literal

Schedule = Literal["constant", "plateau", "step", "cosine"]
