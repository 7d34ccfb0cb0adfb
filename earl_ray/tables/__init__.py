"""Reading tables as people save them. A fault in one is a ValueError with a message for the user."""
