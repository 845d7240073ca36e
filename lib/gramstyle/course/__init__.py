"""The machinery around the notebooks: their helper, runner, exercises, ledger and playground."""
