/* The library that ROCP_TOOL_LIBRARIES names. It hands over to the agent, and declines in a process that has none. */
__attribute__((weak)) void *taut_rocprofiler_configure(unsigned version, void *client);

void *rocprofiler_configure(unsigned version, const char *release, unsigned priority, void *client) {
    return taut_rocprofiler_configure ? taut_rocprofiler_configure(version, client) : 0;
}
