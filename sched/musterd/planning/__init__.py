"""The planner: it keeps a plan for each open batch, by the rules in `learning`."""
