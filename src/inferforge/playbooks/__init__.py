"""Playbooks (T2): a start for each type of Task. A workspace's own, in `playbooks/`, come before those in `files/`."""
