#ifndef LEVELS
#error "LEVELS comes from the command line"
#endif
