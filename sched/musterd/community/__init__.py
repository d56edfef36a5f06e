"""What the public pages show besides accounts: the operator's text and logo, news and leader boards."""
