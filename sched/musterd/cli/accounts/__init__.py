"""Commands about users and hosts."""
