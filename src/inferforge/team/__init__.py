"""Sharing a workspace's records, commits and blobs through a team's remotes."""
