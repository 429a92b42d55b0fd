"""What a fitted model can be asked, and how a wrapper passes the question on."""
