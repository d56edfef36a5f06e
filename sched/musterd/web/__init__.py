"""The HTTP routes: for clients, the API, the console and monitoring."""
