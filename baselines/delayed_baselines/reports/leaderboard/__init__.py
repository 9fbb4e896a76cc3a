"""The leaderboard: the results that ship, and a page that ranks new runs beside them."""
