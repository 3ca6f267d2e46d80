"""Why a saga is waiting, and how the system is doing. The commands and the console share it."""
