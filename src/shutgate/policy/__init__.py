"""Loads, compiles and decides. Time is passed in; there is no network and no store here."""
