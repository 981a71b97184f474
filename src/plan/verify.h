/* verify.h: checks a node's steps against the reference kernels, from the same inputs. */
#ifndef RN_PLAN_VERIFY_H
#define RN_PLAN_VERIFY_H

#include "plan/planner.h"

/* Runs the `count` steps of one node, which are bound, and notes in the last one's info how far the
 * node's results are from the reference. Wrong results are no failure: the run goes on with them,
 * and since each node is judged on the inputs that it really had, a fault is not blamed on later
 * ones. */
rn_status rn_run_verified(rn_plan *plan, rn_site *site, rn_step *const *steps, size_t count);

#endif
