"""Version numbers as people write them."""


def dotted(version: float) -> str:
    """70216 as 7.2.16."""
    number = int(version)
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"
