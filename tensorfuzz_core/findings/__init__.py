"""From failing rows to findings: group, confirm, explain and shrink."""
