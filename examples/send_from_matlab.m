function send_from_matlab(volume, address)
  % Send a volume of rows x columns x frames, waiting for each acknowledgement.
  %
  %   send_from_matlab(volume, 'tcp://127.0.0.1:5555')
  %
  % This runs in GNU Octave with its zeromq package. In MATLAB, replace the
  % zmq_ calls by those of your ZeroMQ binding; the header and pixels are the same.
  pkg load zeromq
  socket = zmq_socket(ZMQ_REQ);
  zmq_connect(socket, address);

  [~, run] = fileparts(tempname());
  header = struct('run', run, 'scan', 'left-eye', 'count', size(volume, 3), 'dtype', class(volume), ...
                  'shape', [size(volume, 1), size(volume, 2)], 'order', 'F');
  for number = 1:size(volume, 3)
    header.index = number - 1;
    frame = volume(:, :, number);
    zmq_send(socket, jsonencode(header), ZMQ_SNDMORE);
    zmq_send(socket, typecast(frame(:), 'uint8'));
    answer = jsondecode(char(zmq_recv(socket, 4096)));
    if ~answer.ok
      error('retinad refused frame %d: %s', number, answer.error);
    end
  end
  zmq_close(socket);
end
