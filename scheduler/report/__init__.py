"""Plans and traces as text, pictures and files. Pure, and imported only when one is asked for."""
