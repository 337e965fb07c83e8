"""The user's own expectations."""


class ShardSuite:
    @classmethod
    def of(cls, plan, fit, table):
        return None
