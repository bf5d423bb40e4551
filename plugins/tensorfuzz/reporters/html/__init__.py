"""The report: one page that needs no network and holds no script."""
