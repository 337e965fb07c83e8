from dataclasses import asdict

from imitation.data import serialize, types


def write(path, episodes):
    serialize.save(
        path,
        [
            types.TrajectoryWithRew(
                each["obs"],
                each["acts"],
                [{}] * (len(each["acts"]) - 1) + [{"TimeLimit.truncated": not each["terminated"]}],
                True,
                each["rews"],
            )
            for each in episodes
        ],
    )


def read(path):
    trajectories = serialize.load(path)
    episodes = [
        {
            "obs": each.obs,
            "acts": each.acts,
            "rews": getattr(each, "rews", None),
            "infos": list(each.infos),
            "terminated": bool(each.terminal) and not each.infos[-1].get("TimeLimit.truncated", False),
        }
        for each in trajectories
    ]
    info = asdict(trajectories.dataset.info)
    about = {key: info[key] for key in ("description", "homepage", "citation", "license")}
    keys = info["supervised_keys"]
    return episodes, about | {"supervised_keys": keys and [keys["input"], keys["output"]]}


def iterate(path):
    for _ in serialize.load(path):
        pass
