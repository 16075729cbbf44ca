"""The default method: log-scale noise, counting noise and a heavy-tailed background."""
