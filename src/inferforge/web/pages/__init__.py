"""A module for each part of the dashboard. A page is a function from a Visit to a Response."""
