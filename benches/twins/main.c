/* Takes the flags of `rankwire bench`, without their defaults, and runs the case once for each size and collective. */
#include "twin.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

const char *const collective_names[COLLECTIVES] = {"allreduce", "broadcast", "allgather", "alltoall",
                                                   "gatherv",   "scatter",   "gather",    "barrier"};

static const struct {
    const char *name;
    bench_case *run;
} cases[] = {{"latency", latency}, {"bandwidth", bandwidth}, {"rate", rate},           {"matching", matching},
             {"incast", incast},   {"halo", halo},           {"loaded", loaded},       {"collectives", collectives},
             {"overlap", overlap}, {"busy-read", busy_read}, {"hashtable", hashtable}, {"startup", startup},
             {"all-pairs", all_pairs},
#ifdef TWIN_MPI
             {"threads", threads_rate}, {"column", column}, {"face", face}, {"fetch-add", fetch_add},
             {"accumulate", accumulate}, {"strided-get", strided_get},
             {"write-blocks", write_blocks}, {"write-rows", write_rows},
#endif
};

static bench_case *case_named(const char *name) {
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (!strcmp(cases[i].name, name)) return cases[i].run;
    fail("there is no case %s", name);
}

static enum collective collective_named(const char *name) {
    for (enum collective kind = 0; kind < COLLECTIVES; kind++)
        if (!strcmp(collective_names[kind], name)) return kind;
    fail("there is no collective %s", name);
}

static void run_sizes(bench_case *run, struct plan plan, const char *sizes) {
    char *copy = strdup(sizes), *rest = copy;
    while (rest) {
        plan.size = strtoull(strsep(&rest, ","), NULL, 10);
        run(&plan);
    }
    free(copy);
}

int main(int argc, char **argv) {
    static const struct option flags[] = {{"sizes", required_argument, 0, 's'},     {"of", required_argument, 0, 'o'},
                                          {"seconds", required_argument, 0, 't'},   {"rounds", required_argument, 0, 'r'},
                                          {"period-ms", required_argument, 0, 'p'}, {"json", no_argument, 0, 'j'},
                                          {0}};
    struct plan plan = {.of = COLLECTIVES, .rounds = SIZE_MAX, .period = 1e-3};
    char *sizes = NULL, *of = NULL;
    for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
        if (flag == 's') sizes = optarg;
        else if (flag == 'o') of = optarg;
        else if (flag == 't') plan.seconds = atof(optarg);
        else if (flag == 'r') plan.rounds = strtoull(optarg, NULL, 10);
        else if (flag == 'p') plan.period = atof(optarg) / 1e3;
        else if (flag != 'j') return 2;
    }
    if (optind + 1 != argc || !sizes || plan.seconds <= 0 || plan.period <= 0)
        fail("usage: CASE --sizes A,B --seconds S [--of NAME,NAME] [--rounds N] [--period-ms P]");
    plan.name = argv[optind];
    bench_case *run = case_named(plan.name);
    if ((run == collectives || run == overlap) && !of) fail("%s needs --of", plan.name);

    link_open(plan.name);
    if (ranks < 2) fail("%s needs at least 2 ranks", plan.name);
    do {
        if (of) plan.of = collective_named(strsep(&of, ","));
        run_sizes(run, plan, sizes);
    } while (of);
    link_close();
    return 0;
}
