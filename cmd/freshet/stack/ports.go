package stack

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

const loopback = "127.0.0.1"

// defaultPorts are the documented ports. Every other listener gets a free port.
var defaultPorts = map[Component]int{
	Commandsvc: 8080, Queryapi: 8081, Monitor: 8082, Connect: 8083, Kafka: 9092, WriteDB: 5433, ReadDB: 5434, Jaeger: 16686,
}

// portAllocator allocates the addresses of one [StartStack] call, and accumulates errors in err.
type portAllocator struct {
	useFreePorts bool
	reservations []net.PacketConn
	err          error
}

// allocateAddress returns the address on which component listens.
func (p *portAllocator) allocateAddress(component Component) string {
	port, ok := defaultPorts[component]
	if !ok || p.useFreePorts {
		return p.reserveFreeAddress()
	}
	address := net.JoinHostPort(loopback, strconv.Itoa(port))
	if err := checkAddressIsFree(address); err != nil {
		p.err = errors.Join(p.err, fmt.Errorf("%s: %w", component, err))
	}
	return address
}

// reserveFreeAddress picks a port below the kernel's ephemeral range, in which an outgoing connection could take it while
// a component is stopped. Until releaseReservations, it binds the UDP port of the same number, which excludes stacks that
// start concurrently.
func (p *portAllocator) reserveFreeAddress() string {
	const first, count = 20000, 12000
	var err error
	for range 100 {
		address := net.JoinHostPort(loopback, strconv.Itoa(first+rand.IntN(count)))
		var reservation net.PacketConn
		if reservation, err = net.ListenPacket("udp", address); err != nil {
			continue
		}
		p.reservations = append(p.reservations, reservation)
		if err = checkAddressIsFree(address); err == nil {
			return address
		}
	}
	p.err = errors.Join(p.err, fmt.Errorf("found no free port: %w", err))
	return ""
}

func (p *portAllocator) releaseReservations() {
	for _, reservation := range p.reservations {
		reservation.Close()
	}
}

func checkAddressIsFree(address string) error {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%s is in use; stop the process that listens on it, or use `freshet up --free-ports`", address)
	}
	if err != nil {
		return err
	}
	return listener.Close()
}
