"""The operator's web console. It only reads."""
