"""The load tester: synthetic hosts that call a real project over HTTP."""
