"""Tables as a journal prints them, and their writers for each format, which reports use too."""
