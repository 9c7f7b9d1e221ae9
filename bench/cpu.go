package main

import (
	"os"
	"time"

	"github.com/prometheus/procfs"

	"freshet.test/freshet/cmd/freshet/stack"
)

const (
	generator stack.Component = "generator"
	clockTick                 = 10 * time.Millisecond // the unit of /proc
)

type cpuTimes map[stack.Component]time.Duration

// readCPU returns the CPU time so far of this process, and of each component with its running and exited children.
func readCPU(pids map[stack.Component]int) (cpuTimes, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	components := map[int]stack.Component{}
	for component, pid := range pids {
		if pid != 0 {
			components[pid] = component
		}
	}
	times := cpuTimes{}
	for _, process := range all {
		stat, err := process.Stat()
		if err != nil {
			continue // it has just exited
		}
		own := time.Duration(stat.UTime+stat.STime) * clockTick
		if stat.PID == os.Getpid() {
			times[generator] = own
		}
		for _, pid := range []int{stat.PID, stat.PPID} {
			if component, ok := components[pid]; ok {
				times[component] += own + time.Duration(stat.CUTime+stat.CSTime)*clockTick
			}
		}
	}
	return times, nil
}

// measureProcesses returns the duration of work, and each process's CPU time divided by the count that work returns.
func measureProcesses(listProcesses func() map[stack.Component]int, work func() (unitCount int, _ error)) (time.Duration, cpuTimes, error) {
	before, err := readCPU(listProcesses())
	if err != nil {
		return 0, nil, err
	}
	startedAt := time.Now()
	unitCount, err := work()
	if err != nil {
		return 0, nil, err
	}
	elapsed := time.Since(startedAt)
	spent, err := readCPU(listProcesses())
	for component := range spent {
		spent[component] = (spent[component] - before[component]) / time.Duration(unitCount)
	}
	return elapsed, spent, err
}
