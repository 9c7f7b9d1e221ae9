package connect

import "strings"

// State is the state that Kafka Connect reports for a connector or a task. Running does not prove that events flow.
type State string

// The states of a connector or a task.
const (
	Unassigned State = "UNASSIGNED"
	Running    State = "RUNNING"
	Paused     State = "PAUSED"
	Stopped    State = "STOPPED"
	Restarting State = "RESTARTING"
	Failed     State = "FAILED"
)

// Status is the combined state of the connector and its single task.
type Status struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	Worker string `json:"worker"`
	Cause  string `json:"cause,omitempty"` // the root cause of a failure
	Trace  string `json:"trace,omitempty"` // its Java stack trace
}

func (s Status) String() string {
	line := "connector " + s.Name + " is " + string(s.State)
	if s.Cause != "" {
		line += ": " + s.Cause
	}
	return line
}

type statusResponse struct {
	Name      string           `json:"name"`
	Connector instanceStatus   `json:"connector"`
	Tasks     []instanceStatus `json:"tasks"`
}

type instanceStatus struct {
	State  State  `json:"state"`
	Worker string `json:"worker_id"`
	Trace  string `json:"trace"`
}

// buildStatus reports the state of the task, unless the connector itself has failed or was stopped.
func (a statusResponse) buildStatus() Status {
	worker := a.Connector
	switch {
	case worker.State == Failed:
	case len(a.Tasks) > 0:
		worker = a.Tasks[0]
	case worker.State == Running:
		worker.State = Unassigned
	}
	return Status{Name: a.Name, State: worker.State, Worker: worker.Worker, Cause: appendAdvice(findRootCause(worker.Trace)), Trace: worker.Trace}
}

func findRootCause(trace string) string {
	causes := strings.Split(trace, "\nCaused by: ")
	cause, _, _ := strings.Cut(causes[len(causes)-1], "\n")
	return cause
}
