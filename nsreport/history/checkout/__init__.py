"""Another commit's files, and the guards that keep the head's out of them."""
