/* Waits for clock cycles, which emulation does not have. */
#ifndef KERNWAY_AP_UTILS_H
#define KERNWAY_AP_UTILS_H

#define ap_wait() ((void)0)
#define ap_wait_n(cycles) ((void)(cycles))

#endif
